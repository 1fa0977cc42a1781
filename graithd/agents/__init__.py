"""How each agent CLI is started."""
