"""Problems with known answers, their scores and simple baselines. None of it uses netlaw."""
