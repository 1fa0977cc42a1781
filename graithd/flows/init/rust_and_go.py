"""Proposes commands for Rust and Go projects.

Their test commands compile all the code, even with no tests.
"""

from graithd.flows.init.committed_files import CommittedFiles, ProjectRecipe, at_any_depth, in_folder

_RUST_INPUTS = at_any_depth("Cargo.toml", "Cargo.lock", "rust-toolchain*", ".cargo/config*")
_GO_INPUTS = at_any_depth("go.mod", "go.sum", "go.work", "go.work.sum")


def rust_recipes(committed: CommittedFiles) -> list[ProjectRecipe]:
    recipes = []
    for folder in committed.projects(["Cargo.toml"], ["Cargo.lock"]):
        if committed.has(folder, "Cargo.lock"):
            setup, check, generated = ["cargo fetch --locked"], "cargo test --workspace --locked", ["target/"]
        else:
            setup, check, generated = [], "cargo test --workspace", ["target/", "Cargo.lock"]
        recipes.append(
            ProjectRecipe(
                "Rust", folder, in_folder(folder, *setup), in_folder(folder, check), _RUST_INPUTS, generated
            )
        )
    return recipes


def go_recipes(committed: CommittedFiles) -> list[ProjectRecipe]:
    """Return `setup` and `check` commands for each Go module, since `./...` does not enter nested modules."""
    recipes = []
    for folder in committed.folders_with("go.mod"):
        setup = [] if committed.has(folder, "vendor/modules.txt") else in_folder(folder, "go mod download")
        check = in_folder(folder, "go test ./...") if committed.below(folder, "*.go") else []
        recipes.append(ProjectRecipe("Go", folder, setup, check, _GO_INPUTS))
    return recipes
