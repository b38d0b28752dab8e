"""Stands in for every node's kubelet: pods start, end and terminate on a timetable, and no container runs."""
