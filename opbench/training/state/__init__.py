"""All that a model holds, in or out of its `state_dict`: found, put back, saved and verified."""
