"""Sources of live B-scans."""
