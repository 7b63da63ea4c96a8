"""Other systems' metrics, translated into `metric` events.

A format's reader turns bytes into samples. A mapping says which samples make up each field. A translator turns all the
samples of one source into its event. Samples from a topic arrive one at a time, so an assembler gathers them first.
"""
