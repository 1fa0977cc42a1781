"""Skills, commands, named agents, output styles and plugins: what people keep in folders."""
