"""A folder for `sys.path`, which is all of `install()` that multiprocessing hands to a child."""
