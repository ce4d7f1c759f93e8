"""A printed module shows the options that it was built with."""

import pytest

import flowrecon as fr


@pytest.mark.parametrize(
    ("module", "shown"),
    [
        (fr.Resample2d(bilinear=False), "Resample2d(kernel_size=1, bilinear=False)"),
        (fr.compat.ModuleSoftsplat("linear"), "ModuleSoftsplat(strType='linear')"),
        (
            fr.compat.Correlation(20, 1, 20, 1, 2),
            "(pad_size=20, kernel_size=1, max_displacement=20,",
        ),
        (fr.SpatialCorrelationSampler(patch_size=(3, 5)), "(kernel_size=1, patch_size=(3, 5),"),
        (fr.Reconstructor(units="image"), "Reconstructor(units='image', padding='border',"),
        (fr.CensusLoss(window=5), "reduction='mean', window=5\n"),
        (fr.objective.Photometric(0.5), "weight=0.5, levels=(1.0,),"),
        (fr.objective.TeacherStudentLoss(0.25), "weight=0.25, trust='consistency',"),
        (fr.UnsupervisedLoss(shrink="bilinear"), "shrink='bilinear', enlarge='once'\n"),
    ],
)
def test_a_module_prints_its_options(module, shown):
    assert shown in repr(module)
