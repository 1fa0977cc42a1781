"""Forking a session with `gr fork`."""

from pathlib import Path

from tests.support.busy_tree import shell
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


def test_an_operation_under_way_is_refused_and_a_plain_conflict_is_carried(world):
    source = Path(world.new("source")["worktree_path"])
    world.commit(source, "README", "ours\n")
    world.commit(world.repo, "README", "theirs\n")
    for operation in "rebase", "merge", "cherry-pick":
        shell(world, f"! git {operation} main", source)
        assert f"git {operation} --abort" in world.refused("fork", "source", "copy")["hint"]
        world.git(operation, "--abort", cwd=source)
    shell(world, "git init -q inner; cd inner; git commit -q --allow-empty -m a; git bisect start", source)
    assert "inner in source is in the middle of a bisect" in world.refused("fork", "source", "copy")["text"]
    assert len(world.git("worktree", "list").splitlines()) == 2

    shell(world, "rm -rf inner; ! git merge main; git merge --quit", source)
    copy = world.json("fork", "source", "copy")["worktree_path"]
    assert (
        world.git("ls-files", "--unmerged", cwd=copy) == world.git("ls-files", "--unmerged", cwd=source) != ""
    )


def test_a_fork_does_not_merge_again_what_its_source_has_had_merged(world):
    source = Path(world.new("source")["worktree_path"])
    world.commit(source, "feature", "first\n")
    world.gr("merge", "source", "--squash")
    copy = world.json("fork", "source", "copy")["worktree_path"]
    world.commit(copy, "feature", "second\n")
    world.gr("merge", "copy", "--squash")
    assert (world.repo / "feature").read_text() == "second\n"

    world.git("revert", "--no-edit", "HEAD", "HEAD~")
    world.commit(world.json("fork", "copy", "third")["worktree_path"], "fix")
    assert "revert" in world.run("merge", "third").stdout.lower() and not (world.repo / "fix").exists()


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
