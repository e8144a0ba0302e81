# Chosen for a settings object that is passed to oarlock.train, which brings all its keys itself.
_target_: null
