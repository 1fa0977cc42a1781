from gr.agent.options import Options


def serve(options: Options) -> int:
    raise NotImplementedError
