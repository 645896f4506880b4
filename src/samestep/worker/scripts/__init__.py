"""The worker that runs a user's script as it is, and finds its step by hooking the framework."""
