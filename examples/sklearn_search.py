"""A scikit-learn search whose candidates foretune chooses."""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import foretune as ft
from foretune.integrations.sklearn import ForetuneSearchCV

X_train, X_test, y_train, y_test = train_test_split(*load_breast_cancer(return_X_y=True), random_state=0)
space = {
    "svc__C": ft.Float(1e-2, 1e2, log=True),
    "svc__kernel": ["linear", "rbf"],
    "svc__gamma": ft.Float(1e-4, 1, log=True, when={"svc__kernel": "rbf"}),
}
search = ForetuneSearchCV(make_pipeline(StandardScaler(), SVC()), space, n_iter=15, cv=3, random_state=0)
search.fit(X_train, y_train)
print(f"{search.best_params_}: accuracy {search.score(X_test, y_test):.3f} on the test data")
