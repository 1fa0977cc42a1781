"""What the person's tools need to work in a sandbox as they do outside: settings, mirrors and caches."""
