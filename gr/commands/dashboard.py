from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import Invocation, pass_invocation
from protocol.errors import GraithError


@gr_command("dashboard", HelpSection.WATCH)
@pass_invocation
def command(invocation: Invocation) -> None:
    """Watch every session on one live screen.

    When you attach to a session from the dashboard, detaching brings you back to it.
    """
    invocation.require_terminal("the dashboard", "use `gr list`")
    connector = invocation.connector
    connector.connect().close()

    from gr.attach.loop import attach
    from gr.terminal.terminal import UserTerminal
    from gr.tui.app import ScreenApp
    from gr.tui.dashboard import Dashboard
    from gr.tui.fleet_model import FleetModel

    app = ScreenApp(dashboard := Dashboard(FleetModel(connector)))
    while (outcome := app.run_on_terminal()) and outcome.attach:
        problem = ""
        try:
            with UserTerminal() as terminal:
                terminal.typed_ahead = app.keyboard.left_over
                there = connector.for_session(outcome.attach)
                attach(there, there.reconnect(timeout=2), terminal, outcome.attach)
        except GraithError as error:
            problem = str(error)
        app = ScreenApp(dashboard := Dashboard(FleetModel(connector, outcome.attach), dashboard, problem))
