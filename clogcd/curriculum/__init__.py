"""Plans, losses, schedules, samplers and the methods that combine them."""
