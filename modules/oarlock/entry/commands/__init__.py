"""The subcommands of `oarlock`, other than train."""
