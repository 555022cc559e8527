"""Private: the rules, and their two uses: inside a query, and as pandera schemas."""
