"""The commands of `gr`, one module each.

A module's name is the command's name. It must define `command`, using `gr_command` or `gr_group` from
`shared/declaration.py`. `gr/cli.py` finds the modules by listing this folder.

`gr --help` imports all of them, so a command imports anything heavy inside its function.
"""
