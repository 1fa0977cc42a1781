"""Sessions that start on a cron line."""
