"""Decides which instance holds each bundle and replica, and which instances to buy.

Free capacity is used before anything is bought. A choice is first simulated on a scratch copy and then committed, so a
choice that is rejected changes nothing. A group is placed whole or not at all, and demand that fits no node type blocks
nothing else. Scheduling only queues instances; `instances` launches them.
"""
