"""Divides a pool among its deployments, as a number of replicas that each may have.

A deployment states what it wants, and keeps its target within the last grant that it has heard. `division` finds what
each is entitled to, `lending` delays loans that would soon be taken back, and `shares` keeps the requests and repeats
each grant until its deployment confirms it.
"""
