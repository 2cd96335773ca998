"""The fits that learners share. `stage.py` says what a stage is."""
