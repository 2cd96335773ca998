"""The steps of training that several learners share."""
