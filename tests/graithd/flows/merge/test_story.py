from tests.support.team import statuses
from tests.support.waiting import until


def test_three_sessions_collide_merge_and_one_is_handed_back(world, sandboxed, team):
    world.gr("config", "set", "conflicts.tell_agents", "true")
    team.trust('check = "! grep broken shared"')
    team.start("a", "b", "c")
    team.change("a", 1, "by a")
    team.change("b", 20, "by b")
    world.gr("type", "c", "sed -i 1s/.*/broken/ shared; echo new > untracked")

    until(lambda: world.info("c")["conflicts"] == ["a"])
    assert world.json("conflicts") == {
        "conflicts": [{"sessions": ["a", "c"], "files": ["shared"]}],
        "overlaps": [{"sessions": pair, "files": ["shared"]} for pair in (["a", "b"], ["b", "c"])],
    }
    assert "CONFLICTS" in world.gr("list")
    [warning] = world.lines("msg", "sub", "-t", "inbox:a")
    assert "the session c in shared" in warning["body"]
    assert world.json("diff", "c", "--stat")["files"] == [
        {"path": "shared", "added": 1, "removed": 1},
        {"path": "untracked", "added": 1, "removed": 0},
    ]

    results = team.merge("a", "c", "b", "--commit", "--hand-back", "--delete")
    assert statuses(results) == {"a": "merged", "c": "conflict", "b": "merged"}
    assert world.git("status", "--porcelain", cwd=team.trees["c"]).split() == [
        "M",
        "shared",
        "??",
        "untracked",
    ]
    assert world.json("conflicts")["conflicts"] == [{"sessions": ["c"], "files": ["shared"]}]
    assert any("could not be merged" in each["body"] for each in world.lines("msg", "sub", "-t", "inbox:c"))

    # HEAD moves only once, since the queue would try again between a commit and a merge.
    resolve = "git checkout main -- shared; sed -i 1s/.*/broken/ shared; git add ."
    commit = "git update-ref HEAD $(git commit-tree -p HEAD -p main -m Merge $(git write-tree))"
    world.gr("type", "c", f"{resolve}; {commit}; echo do''ne")
    world.shows("c", "done")
    red = until(
        lambda: next(
            (each for each in world.json("queue")["queue"] if each["retries"] and each["result"]), None
        ),
        timeout=60,
    )
    assert (red["result"]["status"], red["result"]["output"]) == ("check_failed", "broken")
    team.change("c", 1, "by a and c", commit=False)
    assert statuses(team.merge("c", "--commit")) == {"c": "merged"}

    lines = (world.repo / "shared").read_text().splitlines()
    assert (lines[0], lines[-1], (world.repo / "untracked").exists()) == ("by a and c", "by b", True)
    assert world.git("status", "--porcelain") == "?? .graith.toml"
    assert world.git("status", "--porcelain", cwd=team.trees["c"]) == ""
    assert [each["name"] for each in world.json("prune")["sessions"]] == ["c"]
    assert world.json("conflicts") == {"conflicts": [], "overlaps": []} and not [
        *world.paths.trials.iterdir()
    ]
