"""Pure gang placement: the topology graph, eligibility, CP-SAT models and the plan checker."""
