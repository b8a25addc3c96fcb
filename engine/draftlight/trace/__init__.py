"""What a reply is asked for and what it reports: settings, events, figures, and their JSON."""
