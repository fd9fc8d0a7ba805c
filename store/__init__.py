"""PostgreSQL: migrations and SQL, a module per subject."""
