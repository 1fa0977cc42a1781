"""Features that span sessions: merging, messages, schedules, and the daemon's background tasks."""
