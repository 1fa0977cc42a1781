"""`gr schedule`: starts sessions at the times that a cron line gives."""
