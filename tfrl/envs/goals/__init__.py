"""Tasks that say what a step would have earned with another goal, as those of Gymnasium-Robotics do."""
