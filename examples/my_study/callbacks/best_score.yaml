best_score:
  _target_: best_score.BestScore
