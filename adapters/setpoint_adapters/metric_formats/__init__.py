"""Other systems' metrics, translated into `metric` events.

A format's reader turns bytes into samples. A mapping says which samples make up each field. A translator turns all the
samples of one source into its event. It is given the rise of each series of a counter, which `pages` works out for
what is scraped or queried. Samples from a topic arrive one at a time, so an assembler gathers them first.
"""
