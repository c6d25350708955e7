"""The DataModules, and the samplers that learners ask them for."""
