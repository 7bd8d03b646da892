"""What a plan does to pods. `fit` judges one pod and one Node, `impact` a whole plan, and `rules` holds harm."""
