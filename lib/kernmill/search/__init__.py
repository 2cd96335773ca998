"""Private: what needs several learners, namely the search among them and the learned scaling."""
