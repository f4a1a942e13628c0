"""What schedules plan with: loop nests, precisions and stencils. Choices never come from timing."""
