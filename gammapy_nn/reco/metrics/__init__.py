"""How good a reconstruction is: functions of events and their weights, for any model."""
