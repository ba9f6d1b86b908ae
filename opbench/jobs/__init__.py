"""What runs in workers, with torch. `calls` has the jobs as the command sees them."""
