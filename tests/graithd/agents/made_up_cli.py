"""The adapter for Acme, a made-up agent CLI. It declares only what every adapter must.

`Adapter` in graithd/agents/adapter.py explains each member, and what a real CLI must report of its turns.
"""

from graithd.agents.adapter import Adapter, Injection, ProtectedFolder, SandboxHome, SharedFile
from protocol.config.schema import AgentConfig


class AcmeAdapter(Adapter):
    name = "acme"
    defaults = AgentConfig(command="acme", model_args=["--llm", "{model}"], prompt_args=["--ask={prompt}"])
    conversation_options = {"--chat": True}
    rules = """rules = [{ id = "prompt", state = "ready", cursor_line = "^acme> " }]"""
    protected_folders = (ProtectedFolder("ACME_HOME", ".acme", writable=("logs",)),)
    home_variables = {"ACME_HOME": "acme"}
    login_files = (".acme/login",)
    command_markers = ("ACME_RUN",)

    async def inject(self, context, integration):
        return Injection([f"--hook={integration.hook}"])

    def home(self, context, repo):
        login = SharedFile.login(context.folder("ACME_HOME", ".acme") / "login")
        return SandboxHome(copies={"acme/login": login}, variables=["ACME_KEY"])

    def unreachable_login(self, context):
        return None

    def resume(self, context, conversation):
        return ["--chat", conversation.id]

    async def fork(self, context, source, new_id):
        return ["--copy", source.id, "--chat", new_id], new_id

    def find(self, context, conversation):
        return conversation

    def charge(self, entry, memo):
        return None


ADAPTER = AcmeAdapter()
