"""The commands of `gr`, one module each.

A module's name is the command's name. It must define `command`, using `gr_command` or `gr_group` from
`shared/declaration.py`. `gr/cli.py` finds the modules by listing this folder.
"""
