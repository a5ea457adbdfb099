"""Many runs as one study: the runner, its launchers, `compare` and records."""
