"""Events, commands, specs and their codecs. Needs only msgspec."""
