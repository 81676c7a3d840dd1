"""Tables as clinics and devices save them: reading, column mapping and safe export."""
