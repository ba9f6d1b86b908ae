"""BibTeX for the origins of the suites' data, and for the MCNO paper."""

LI_2021 = """@inproceedings{li2021fourier,
  title = {{F}ourier Neural Operator for Parametric Partial Differential Equations},
  author = {Li, Zongyi and Kovachki, Nikola and Azizzadenesheli, Kamyar and Liu, Burigede and
    Bhattacharya, Kaushik and Stuart, Andrew and Anandkumar, Anima},
  booktitle = {International Conference on Learning Representations},
  year = {2021}
}"""

GUPTA_2021 = """@inproceedings{gupta2021multiwavelet,
  title = {Multiwavelet-based Operator Learning for Differential Equations},
  author = {Gupta, Gaurav and Xiao, Xiongye and Bogdan, Paul},
  booktitle = {Advances in Neural Information Processing Systems},
  year = {2021}
}"""

BRANDSTETTER_2022 = """@inproceedings{brandstetter2022lie,
  title = {{L}ie Point Symmetry Data Augmentation for Neural {PDE} Solvers},
  author = {Brandstetter, Johannes and Welling, Max and Worrall, Daniel E.},
  booktitle = {International Conference on Machine Learning},
  year = {2022}
}"""

GUSTAFSSON_2020 = """@article{gustafsson2020scikit,
  title = {scikit-fem: A {P}ython package for finite element assembly},
  author = {Gustafsson, Tom and McBain, G. D.},
  journal = {Journal of Open Source Software},
  volume = {5},
  number = {52},
  pages = {2369},
  year = {2020}
}"""

LI_2023 = """@article{li2023geofno,
  title = {{F}ourier Neural Operator with Learned Deformations for {PDE}s on General Geometries},
  author = {Li, Zongyi and Huang, Daniel Zhengyu and Liu, Burigede and Anandkumar, Anima},
  journal = {Journal of Machine Learning Research},
  year = {2023}
}"""

# The MCNO paper, which several packages cite.
CITATION = r"""@misc{mcno2025,
  title = {Learning Solution Operators for Partial Differential Equations via
    {M}onte {C}arlo-Type Approximation},
  author = {Choutri, Salah Eddine and Chauhan, Prajwal and Mazhar, Othmane and
    Jabari, Saif Eddin},
  howpublished = {arXiv:2511.18930},
  year = {2025}
}"""
