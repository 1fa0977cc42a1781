"""Makes the README's picture: the dashboard, over real Claude Code and Codex with a scripted model."""

import time
from pathlib import Path

from tests.graithd.agents.real_clis import clis
from tests.graithd.agents.real_clis.conftest import CONFIG
from tests.graithd.agents.real_clis.network import isolate
from tests.support.models import Hang, Models, Run, Say
from tests.support.picture import draw
from tests.support.world import fresh_world

isolate("tests.graithd.agents.real_clis.picture", ["claude", "codex"])

SESSIONS = {
    ("fix-login", "claude", "Find out why the login test is flaky"): [
        Run('gr msg send --quiet api-docs "Sessions now expire after 30 minutes. Please say so."'),
        Run("git push --force-with-lease origin HEAD"),
    ],
    ("api-docs", "codex", "Document the API"): [
        Run('gr status "Writing the section on sessions"; echo draft > api.md'),
        Hang(),
    ],
    ("dark-mode", "codex", "Add a dark theme"): [
        Run('gr status "Dark theme done"; echo draft > dark.css'),
        Run('gr msg pub -t review "dark-mode is ready for a look"'),
        Say("The dark theme is in dark.css."),
    ],
    ("upgrade-deps", "claude", "Upgrade the dependencies"): [Run('gr status "Reading changelogs"'), Hang()],
}

with fresh_world("/var/tmp") as world:
    models = Models()
    world.configure(f'github_username = "you"\n{CONFIG}')
    for agent in "claude", "codex":
        clis.set_up(world, agent, models.url)
    for (name, agent, prompt), steps in SESSIONS.items():
        models.on(prompt, *steps)
        world.new(name, "--agent", agent, "--prompt", prompt)
    world.new("scratch", "--no-repo")
    world.gr("wait", "fix-login", "--for", "approval", "--timeout", 60)
    world.gr("wait", "dark-mode", "--timeout", 60)
    terminal = world.terminal("dashboard", cols=150, rows=34)
    terminal.shows("Do you want to proceed", "#review", "dirty", "0%")
    time.sleep(90)  # This gives the sparklines something to show.
    draw(terminal).quantize(256).save(Path(__file__).parents[4] / "docs/dashboard.png", optimize=True)
