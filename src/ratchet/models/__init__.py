"""The kinds of model that `load` gives: a function, a table, a server's and a local one."""
