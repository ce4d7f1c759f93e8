"""Lists of points, as people and programs write them."""

import pytest

from flowrecon.io.points import read_points


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "p.csv").write_bytes(text.encode(encoding))
    return read_points(tmp_path / "p.csv")


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n12.5,30\n7,0.25\n",
        "\ufeffY , X\r\n30, 12.5\r\n,\r\n0.25, 7",
        'Marked on Monday\n\n"x (px)";"y (px)";\n12,5;30;\n7;0,25;\n',
        'x,y\n"12,5",30\n7,"0,25"\n',
        "sep=;\nx;y\n1.25E+01;30\n+7;.25\n",
        " \tArea\tMean\tX\tY\n1\t0\t9\t12.5\t30\n2\t0\t9\t7\t0.25\n",
        " ,Label,X,Y,XM,YM\n1,a.tif,12.5,30,1,1\n2,a.tif,7,0.25,1,1\n",
        "index,axis-0,axis-1\n0,30,12.5\n1,0.25,7\n",
        "# x y\n12.5  30\n# the second\n 7 0.25\n",
        "x,y\n[px],[px]\n12.5 px,30\n7,0.25\n",
        "12.5,30\n7 , 0.25\n",
        "(12.5, 30),\n[7, 0.25]\n",
        "12,5;30\n7\t0,25\n",
        "12,5 30\n7, 0,25\n",
    ],
)
def test_each_spelling_gives_the_same_points(tmp_path, text):
    assert read(tmp_path, text) == (["0", "1"], [(12.5, 30), (7, 0.25)])


def test_points_keep_their_names(tmp_path):
    assert read(tmp_path, 'x,y,Name\n1,2,"paw, left"\n3,4,Öhr\n').names == ["paw, left", "Öhr"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no points"),
        ("x,y\n", "no points"),
        ("1,12,30\n", "line 1 is not two numbers"),
        ("row,column\n1,2\n", "head its coordinates x and y"),
        ("x,y\n1,2\n3\n", "line 3 has '' for y"),
        ("x,y\nnan,2\n", "line 2 has 'nan' for x"),
        ("x,y\n12,5,30\n", "line 2 has more cells"),
        ("x;y\n1,024;3\n", "thousands or decimals"),
        ("x (µm),y (µm)\n1,2\n", "in pixels"),
        ("name,x,y\na,1,2\nTotal,1,2\n", "line 3 sums up"),
        ("x,y,x,y\n1,2,3,4\n", "one column x"),
        ("index,axis-0,axis-1,axis-2\n0,0,1,2\n", "more than two axes"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(ValueError, match=f"p.csv.*{cause}"):
        read(tmp_path, text)


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(ValueError, match="CSV UTF-8"):
        read(tmp_path, "x,y\n1,2\n", "utf-16")
