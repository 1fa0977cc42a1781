from pathlib import Path

from tests.support.puppet import Probe
from tests.support.world import PROBE


def test_fork_has_the_commits_and_the_uncommitted_work(world):
    source = Path(world.new("source")["worktree_path"])
    head = world.commit(source, "committed")
    world.commit(source, ".gitignore", "ignored\n")
    world.git("reset", "--soft", head, cwd=source)
    for name in "README", "untracked", "ignored":
        (source / name).write_text("changed\n")
    (source / "committed").unlink()
    status = world.git("status", "--porcelain", cwd=source)

    result = world.run("fork", "source", "copy")
    assert "gets only its files" in result.stderr
    copy = Path(world.info("copy")["worktree_path"])
    assert world.git("rev-parse", "HEAD", cwd=copy) == head
    assert (
        world.git("status", "--porcelain", cwd=copy)
        == status
        == world.git("status", "--porcelain", cwd=source)
    )
    assert (copy / "untracked").read_text() == "changed\n"
    assert not (copy / "ignored").exists()
    assert world.info("copy")["base_branch"] == "main"


def test_fork_args_carry_a_conversation_over(world):
    world.configure(probe=f'fork_args = [{PROBE!r}, "{{fork_source_agent_session_id}}"]')
    source = world.probe("source", "--no-repo")
    Path(source.session["worktree_path"], "notes").write_text("text")
    source.hook("SessionStart", session_id="its-own-id")
    copy = Probe(world, world.json("fork", "source", "copy", "-p", "go on"))
    assert copy.launch["argv"] == ["its-own-id", "go on"]
    assert Path(copy.launch["cwd"], "notes").read_text() == "text"
    assert copy.launch["cwd"] != source.launch["cwd"]


def test_refused_fork_leaves_nothing(world):
    world.new("source")
    assert world.refused("fork", "source", "source")["code"] == "name_in_use"
    assert world.refused("fork", "nobody", "copy")["code"] == "not_found"
    assert world.refused("fork", "source", "copy", "-p", "a shell takes none")["code"] == "invalid"
    assert list(world.sessions()) == ["source"]
    assert len(world.git("worktree", "list").splitlines()) == 2
