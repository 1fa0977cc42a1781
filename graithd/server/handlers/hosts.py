import os

import psutil

from graithd.server.routing import Call, handles
from protocol.messages.hosts import GetMachine, Machine


@handles(GetMachine)
async def get_machine(call: Call, request: GetMachine) -> Machine:
    return Machine(psutil.virtual_memory().available, request.folder is None or os.path.isdir(request.folder))
