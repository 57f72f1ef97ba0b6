"""Which predictions answer for which object, and what their errors cost."""
