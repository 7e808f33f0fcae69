"""The test rig: the pods and MPIJobs that measure, and what their state and logs say."""
