"""Migrations of the records' database. A released one is never edited. Installs as `groundglass_migrations`."""
