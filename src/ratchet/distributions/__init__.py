"""What a model answers, counted or computed, and the forecasts that follow from it."""
