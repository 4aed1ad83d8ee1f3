std = "lua53"
max_line_length = 130
read_globals = { "dovecot" }
-- Dovecot finds a driver's functions by their global names.
allow_defined_top = true
ignore = { "131" }
